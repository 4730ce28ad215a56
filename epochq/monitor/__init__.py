"""Watching controllers: `follower` fills a `fleet` from a broker, and `terminal` and `web` show it."""
