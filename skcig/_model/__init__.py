"""From the user's model to scores, links and the space of the path."""
