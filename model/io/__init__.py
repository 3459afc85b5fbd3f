"""Tables, cells and labels, as people save them."""
