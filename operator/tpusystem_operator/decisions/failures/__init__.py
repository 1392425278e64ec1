"""Who is to blame for a failure, and what follows from it."""
