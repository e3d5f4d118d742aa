"""Flower's internals, which any release may move. No other package imports them.

These modules are what to check before raising the cap on Flower's version. They are apart since
Ray and the SuperLink are slow to import. A centralized run imports none of them.
"""
