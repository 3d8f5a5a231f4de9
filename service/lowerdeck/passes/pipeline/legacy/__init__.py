"""Old names of passes and of their options, each as the passes that do that work today."""
