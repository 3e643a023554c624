"""Pages and pictures: the study, the evaluation and the demo."""
