"""What a fitted agent will do: flows, welfare and what-ifs, and which tasks would tell most about it."""
