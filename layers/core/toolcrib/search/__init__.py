"""Finding tools by words, meaning or pattern."""
