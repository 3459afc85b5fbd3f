"""Each way of describing a world, turned into the parts of an `MDP`."""
