"""Tests on matched sets that allow for hidden bias."""
