"""Estimators to use on their own: a Kalman filter that tunes its noise, and online eigenvectors."""
