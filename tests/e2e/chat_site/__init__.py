"""The host project for the chat tests: Matrix at /help/, and a shop page that embeds the chat."""
