"""What follows from the decided state: the phase and conditions, the orders, and the changes to pods."""
