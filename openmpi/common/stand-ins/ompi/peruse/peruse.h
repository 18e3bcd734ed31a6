// Debian leaves this header out, although others include it. No component deals with PERUSE.

typedef void *peruse_event_h;
