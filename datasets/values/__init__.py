"""What the cells of a column mean: numbers, times, labels and vectors as people and programs write them."""
