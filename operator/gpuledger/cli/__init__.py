"""The command line. Each command is the function, or the group, that has the name of its module."""
