"""Turn posts and survey answers into a model's inputs. Nothing is fitted across people."""
