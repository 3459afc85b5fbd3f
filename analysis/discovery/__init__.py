"""Skills found with no list of candidates: the public function, what it says of them, and their file."""
