"""The planner. It takes worlds and the models of options as tables, and chooses a back end for each job."""
