"""The pages and plots of an audit."""
