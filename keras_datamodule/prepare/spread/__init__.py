"""Prepares a store on an executor's workers, a piece of the source at a time.

Every piece runs the kind's ordinary steps. Where those ask about the whole source (see
engine/store/pooling.py), the piece leaves its summary in a shared folder and stops. One worker
merges the summaries, and the pieces run again, each time up to the next question.
"""
