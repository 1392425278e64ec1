"""The flight recorder. `watch`, `monitor` and `pace` read in the agent what the rest write in the program."""
