"""What a period's canonical terms say about its solution, whichever solver found it."""
