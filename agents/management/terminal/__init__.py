"""`matrix chat`: a chat in the terminal, on the same sessions as the browser's."""
