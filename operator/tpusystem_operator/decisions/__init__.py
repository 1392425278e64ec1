"""What to do next, as pure functions of a snapshot. Nothing in this package does any I/O.

Start reading at `decide`. A folder imports only those before it in this list: state, diagnosis, inspection,
runs, checks, pods, slices, epochs, outputs, spares.
"""
