"""The paper's two experiments, as ordinary clients of the library."""
