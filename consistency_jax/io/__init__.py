"""Tables in, files and plots out."""
