"""The live page: a small web server and its static files."""
