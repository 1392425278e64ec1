"""The supervisor's children, which start early and then become the user's program."""
