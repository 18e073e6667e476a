"""A clustering in the terms of its table: profiles, a summary, pictures, a page, and the rows with their labels."""
