import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;

/**
 * Executes the commands that a test writes to the file "command" in a directory, and writes each result to the file
 * "result". A command is removed when it starts, so a later attempt of the driver does not repeat it.
 */
public final class ControlledJob {
  public static void main(String[] arguments) throws Exception {
    Path directory = Path.of(arguments[0]);
    try (JavaSparkContext context = new JavaSparkContext()) {
      while (true) {
        Path commandFile = directory.resolve("command");
        waitForFile(commandFile);
        String[] words = Files.readString(commandFile).split(" ");
        Files.delete(commandFile);
        if (words[0].equals("exit")) {
          return;
        }
        String result = executeCommand(context, words[0], Integer.parseInt(words[1]), directory);
        Files.move(Files.writeString(directory.resolve("result.new"), result), directory.resolve("result"));
      }
    }
  }

  private static String executeCommand(JavaSparkContext context, String name, int count, Path directory) {
    String releasePath = directory.resolve("release").toString();
    switch (name) {
      case "sum":
        return SquareSums.computeSums(context, count);
      case "block":
        context.parallelize(Collections.nCopies(count, 0), count).foreach(unused -> waitForFile(Path.of(releasePath)));
        return "released";
      case "allocate":
        context.parallelize(List.of(count), 1).foreach(ControlledJob::allocateOnFirstAttempt);
        return "retried";
      default:
        throw new IllegalArgumentException("unknown command " + name);
    }
  }

  /** Allocates memory outside the heap, and retains it until the executor is killed. */
  private static void allocateOnFirstAttempt(int mebibytes) throws InterruptedException {
    if (TaskContext.get().attemptNumber() > 0) {
      return;
    }
    List<ByteBuffer> buffers = new ArrayList<>();
    while (buffers.size() < mebibytes) {
      buffers.add(ByteBuffer.allocateDirect(1 << 20));
    }
    synchronized (buffers) {
      buffers.wait();
    }
  }

  private static void waitForFile(Path path) throws InterruptedException {
    while (!Files.exists(path)) {
      Thread.sleep(50);
    }
  }
}
