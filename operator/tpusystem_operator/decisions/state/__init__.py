"""What every step works on: the snapshot, the draft, the deadlines, and views of the pods and workers."""
