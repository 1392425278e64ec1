"""On process 0: takes the client's requests to all hosts, and makes one answer of theirs."""
