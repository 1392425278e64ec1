"""The flight recorder: writes what the program does with JAX into a file that the supervisor reads."""
