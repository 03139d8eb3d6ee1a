command: python train.py
