"""Result files, and the tables that are read from them."""
