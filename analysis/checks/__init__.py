"""A fit set against data and other priors."""
