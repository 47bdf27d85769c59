"""Results for people: at the terminal, as web pages and in notebooks."""
