"""The SPL-UAD adapter as a PEFT method: everything that is trained, for both branches."""
