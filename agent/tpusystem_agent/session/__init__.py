"""The program of a session: an interpreter on every host, and on process 0 a hub for the client."""
