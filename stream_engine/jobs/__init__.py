"""Whole runs, for the command line and for programs that embed one."""
