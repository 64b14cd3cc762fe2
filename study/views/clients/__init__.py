"""What runs in the client process: all writes to the stores, through each library's public interface."""
