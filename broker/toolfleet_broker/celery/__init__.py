"""The producer's side of Celery: the transport, a user's app's settings, and signatures."""
