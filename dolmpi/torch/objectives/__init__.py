"""Ready min-max losses, each a module that holds its own dual."""
