"""The live view: `board` folds events, `layout` fits a board to the window, `screen` keeps it drawn."""
