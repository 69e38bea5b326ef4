"""The SPL-UAD model and its PEFT adapter."""
