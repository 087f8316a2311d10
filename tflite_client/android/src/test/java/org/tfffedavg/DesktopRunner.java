package org.tfffedavg;

import com.sun.jna.Memory;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The real LiteRT runtime on a desktop: the C API of libLiteRt.so in ai-edge-litert 2.4.1. */
final class DesktopRunner implements ModelRunner {
  private static final int CPU = 1;
  private static final int ALIGNMENT = 64;

  private final NativeLibrary library = NativeLibrary.getInstance(System.getProperty("litert"));
  private final Pointer environment;
  private final Pointer model;
  private final Pointer compiled;
  private final Map<String, Long> signatures = new HashMap<>();
  private final Map<String, Slot> slots = new HashMap<>();

  private static final class Slot {
    String name;
    Memory memory;
    Pointer buffer;
  }

  DesktopRunner(File file) throws IOException {
    environment = get("LiteRtCreateEnvironment", 0, null).getPointer(0);
    model = get("LiteRtCreateModelFromFile", environment, file.getPath()).getPointer(0);
    Pointer options = get("LiteRtCreateOptions").getPointer(0);
    call("LiteRtSetOptionsHardwareAccelerators", options, CPU);
    compiled = get("LiteRtCreateCompiledModel", environment, model, options).getPointer(0);
    for (long i = 0; i < get("LiteRtGetNumModelSignatures", model).getLong(0); i++) {
      signatures.put(get("LiteRtGetSignatureKey", signature(i)).getPointer(0).getString(0), i);
    }
  }

  private void call(String function, Object... arguments) throws IOException {
    int status = library.getFunction(function).invokeInt(arguments);
    if (status != 0) {
      throw new FedAvgException(function + " failed with status " + status + ".");
    }
  }

  /** Calls a function whose last parameter receives its result. */
  private Memory get(String function, Object... arguments) throws IOException {
    Memory result = new Memory(256);
    Object[] all = Arrays.copyOf(arguments, arguments.length + 1);
    all[arguments.length] = result;
    call(function, all);
    return result;
  }

  private Pointer signature(long index) throws IOException {
    return get("LiteRtGetModelSignature", model, index).getPointer(0);
  }

  private List<Slot> slots(long index, String side, Map<String, ByteBuffer> given)
      throws IOException {
    Pointer signature = signature(index);
    List<Slot> found = new ArrayList<>();
    for (long i = 0; i < get("LiteRtGetNumSignature" + side + "s", signature).getLong(0); i++) {
      Slot slot = slots.get(index + side + i);
      if (slot == null) {
        slots.put(index + side + i, slot = new Slot());
        slot.name = get("LiteRtGetSignature" + side + "Name", signature, i).getPointer(0).getString(0);
        Pointer tensor = get("LiteRtGetSignature" + side + "TensorByIndex", signature, i).getPointer(0);
        long size = given.get(slot.name).capacity();
        slot.memory = new Memory(size + 3 * ALIGNMENT).align(ALIGNMENT);
        Memory type = get("LiteRtGetRankedTensorType", tensor);
        slot.buffer =
            get("LiteRtCreateTensorBufferFromHostMemory", type, slot.memory, size + ALIGNMENT, null)
                .getPointer(0);
        // Android's interpreter refuses any other size, so this one does too.
        if (get("LiteRtGetTensorBufferPackedSize", slot.buffer).getLong(0) != size) {
          throw new FedAvgException("The buffer for " + slot.name + " has the wrong size.");
        }
      }
      found.add(slot);
    }
    return found;
  }

  private static Pointer[] buffers(List<Slot> slots) {
    return slots.stream().map(slot -> slot.buffer).toArray(Pointer[]::new);
  }

  @Override
  public void run(String signature, Map<String, ByteBuffer> inputs, Map<String, ByteBuffer> outputs)
      throws IOException {
    long index = signatures.get(signature);
    List<Slot> in = slots(index, "Input", inputs);
    List<Slot> out = slots(index, "Output", outputs);
    for (Slot slot : in) {
      slot.memory.getByteBuffer(0, inputs.get(slot.name).capacity()).put(inputs.get(slot.name));
    }
    call("LiteRtRunCompiledModel", compiled, index, (long) in.size(), buffers(in), (long) out.size(), buffers(out));
    for (Slot slot : out) {
      outputs.get(slot.name).put(slot.memory.getByteBuffer(0, outputs.get(slot.name).capacity()));
    }
  }

  @Override
  public void close() {
    library.getFunction("LiteRtDestroyCompiledModel").invokeVoid(new Object[] {compiled});
    library.getFunction("LiteRtDestroyModel").invokeVoid(new Object[] {model});
  }
}
