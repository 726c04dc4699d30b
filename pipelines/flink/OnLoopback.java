import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;
import javassist.ClassPool;
import javassist.CtClass;

/**
 * Runs the main class named by the first argument with Beam's gRPC servers on loopback, until standard input closes.
 *
 * <p>Beam passes only a port to gRPC, so its servers, which accept jobs without a password, would listen on every
 * interface whatever host they are given.
 */
public class OnLoopback {
  private static final String NETTY = "org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.";

  public static void main(String[] arguments) throws Exception {
    CtClass builder = ClassPool.getDefault().get(NETTY + "NettyServerBuilder");
    builder
        .getDeclaredMethod("forPort", new CtClass[] {CtClass.intType})
        .setBody("return forAddress(new java.net.InetSocketAddress(java.net.InetAddress.getLoopbackAddress(), $1));");
    builder.toClass(Class.forName(NETTY + "NegotiationType"));

    Thread watch = new Thread(OnLoopback::exitWithOwner);
    watch.setDaemon(true);
    watch.start();

    Object rest = Arrays.copyOfRange(arguments, 1, arguments.length);
    Class.forName(arguments[0]).getMethod("main", String[].class).invoke(null, rest);
  }

  private static void exitWithOwner() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException closed) {
      // The same as the end of the input.
    }
    Runtime.getRuntime().halt(0);
  }
}
