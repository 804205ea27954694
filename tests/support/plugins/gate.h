// Holds a thread where it is until the test lets it go. The flags are files in the working folder.
#include <chrono>
#include <cstdio>
#include <thread>

static bool can_open(const char *name, const char *mode) {
    std::FILE *file = std::fopen(name, mode);
    return file && std::fclose(file) == 0;
}

static void gate(bool hold) {
    if (!hold) return;
    can_open("inside", "w");
    while (!can_open("open", "r")) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    can_open("left", "w");
}
