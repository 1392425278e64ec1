"""The operator's side of the agents' protocol: authentication, reports and orders."""
