"""An epoch: its workers, their orders and checks, and its end."""
