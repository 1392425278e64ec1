"""The operator: watches TPUSystems and TPURuns, places their pods and directs the agents."""
