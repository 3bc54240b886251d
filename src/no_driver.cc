// An empty library that goes by the driver's name, libcuda.so.1. Once a compile server has loaded it, CuTeDSL, NVRTC
// and nvJitLink find it instead of the driver. They would each initialise that, which is slow and crashes after a fork.
