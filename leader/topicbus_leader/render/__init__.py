"""Text as Telegram shows it: formatting, Markdown and splitting. Pure."""
