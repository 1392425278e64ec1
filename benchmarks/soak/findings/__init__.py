"""The soak of the findings: trainers that are silently wrong or wasteful, and those that only look so."""
