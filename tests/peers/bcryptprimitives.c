// Rust programs get random bytes from this library. Windows 10 has it, and Debian's Wine 8 does not.

// This is RtlGenRandom, in advapi32.dll.
unsigned char SystemFunction036(void *buffer, unsigned long length);

__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long length) {
  return SystemFunction036(buffer, (unsigned long)length);
}
